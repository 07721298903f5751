"""What runs in Airflow's API server: the pages, and a listener for tasks that a person marks."""
