"""S3 and Google Cloud Storage, through obstore."""
