"""Speed, memory and detection figures. Run each module from the repository's root."""
