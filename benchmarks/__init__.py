"""Speed, memory and accuracy benchmarks. docs/benchmarks.md has the results and the required data."""
