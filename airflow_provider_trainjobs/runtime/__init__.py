"""What a task and a trigger do, and how they report to Airflow."""
