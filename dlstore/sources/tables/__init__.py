"""Binary tables and databases: Parquet, Arrow, Delta, MDS and LMDB."""
