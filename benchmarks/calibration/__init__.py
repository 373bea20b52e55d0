"""How often each error, test, interval and held-out score is true, by simulation."""
