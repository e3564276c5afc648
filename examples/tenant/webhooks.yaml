- url: https://siem.example.com/hook
  sends: ocsf
  types: [finding, kill]
