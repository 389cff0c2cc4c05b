"""The heads, the anomaly score and the threshold, fitted from normal windows. No I/O and no torch."""
