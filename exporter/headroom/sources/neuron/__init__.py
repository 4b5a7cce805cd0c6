"""AWS Inferentia and Trainium devices."""
