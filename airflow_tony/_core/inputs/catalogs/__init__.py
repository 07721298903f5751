"""Hive, Iceberg and Delta tables: from a name to the files of one snapshot. Only a submitter imports these."""
