"""Adds a scoring job's files to a table as one partition. Only a submitter imports these."""
