# The fewest values that the chart takes.
image: {repository: bulkhead, tag: test}
publicURL: https://bulkhead.test
server:
  config:
    s3: {url: "https://s3.test/bulkhead"}
