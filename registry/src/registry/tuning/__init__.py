"""`python -m registry tune`, and the file of measured winners that selection reads."""
