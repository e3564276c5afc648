# bulkhead policy test support.yaml support.tests.yaml
tests:
  - request: GET https://api.collab.test/v1/documents/42
    expect: allow
    marks: [private-data]
  - {request: PUT https://api.collab.test/v1/drafts/42, expect: allow, rule: draft}
  - {request: DELETE https://api.collab.test/v1/drafts/42, expect: deny, code: no_rule}
  - {request: GET https://api.collab.test/v1/documents/../admin, expect: deny, code: ambiguous_path}
  - {request: POST https://api.collab.test/v1/uploads, expect: gate}
  - name: a small refund goes through
    request: POST https://pay.test/v1/refunds
    json: {amount: 20}
    expect: allow
  - name: a large one waits
    request: POST https://pay.test/v1/refunds
    json: {amount: 100.5}
    expect: gate
    rule: large-refund
  - name: so does any after a document was read
    request: POST https://pay.test/v1/refunds
    json: {amount: 20}
    task: {marks: [private-data]}
    expect: gate
  - name: two amounts are refused
    request: POST https://pay.test/v1/refunds
    body: '{"amount": 20, "Amount": 5000}'
    expect: deny
    code: unreadable_body
