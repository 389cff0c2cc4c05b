from export.command import main

main()
