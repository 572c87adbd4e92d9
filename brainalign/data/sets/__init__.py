"""The DataModule of each kind of data set, which declares its options and makes its reader."""
