"""One class for each kind of response: it reads, checks, scores and draws it, and is stored."""
