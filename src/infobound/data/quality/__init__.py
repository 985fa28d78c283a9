"""What is wrong with the data: copies, blanks and drift, and the inspection that reports them."""
