# A build installs packages and clones its organisation's repositories, and publishes nothing.
version: 1
tier: development
sandbox: {root: true}
rules:
  - preset: apt
  - preset: pip
  - preset: npm
  - preset: go
  - {preset: git-read, repos: ["acme/*"]}
