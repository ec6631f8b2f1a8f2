"""Parses user input: text files, tables, labels, numbers and specs."""
