"""The fit along `lam`, and its choice by each rule."""
