"""The database of every reply paid for, with the claims that keep processes from paying twice."""
