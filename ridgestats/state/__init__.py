"""A fit as the package holds it. The results classes label this, and storage writes it."""
