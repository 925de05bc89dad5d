defaults:
  python: python3.11
hosts:
  "po*":
    keep-link: 2h
  big.example.org:
    job:
      account: heat42
