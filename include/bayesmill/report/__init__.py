"""Renders HTML pages and figures from values. It runs no inference and reads no store."""

#: The default number of an evaluation's results that a report file includes with their transcripts.
DEFAULT_EMBEDDED_RESULT_COUNT = 200
