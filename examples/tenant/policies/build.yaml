version: 1
tier: development
rules:
  - preset: pip
  - preset: npm
