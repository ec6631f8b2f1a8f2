"""The backend of the results pages, independent of Airflow."""
