"""The differential tester: random graphs must behave the same with and without the optimizer. See docs/testing.md."""
