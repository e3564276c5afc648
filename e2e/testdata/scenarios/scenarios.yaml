# What every SDK must do. README.md has the contract of a runner.

- name: exec
  steps: |
    Run `cat; echo "$WORD $PWD"; echo oops >&2; exit 3` with stdin "in ", env WORD=héllo and cwd /tmp.
    Run the argv [echo, "$HOME *"]. Run `sleep 60` with timeout_seconds 0.1. Run the argv [no-such-program].
  expect:
    stdout: "in héllo /tmp\n"
    stderr: "oops\n"
    exit_code: 3
    argv_stdout: "$HOME *\n"
    timed_out: true
    missing: {kind: other, code: program_not_found}

- name: stream_resume
  steps: Through the proxy, stream `printf 'naïve → 🙂 done'; printf oops >&2; exit 3` to its end, as text.
  proxy: cut
  faults: 2
  expect: {stdout: naïve → 🙂 done, stderr: oops, exit_code: 3}

- name: attach
  steps: |
    Start `printf 0123456789` in the background, attach, and wait, since an offset must have been written.
    Attach again at offset 4 and read to the end. Get the process, and its result.
  expect: {stdout: "456789", state: exited, result_stdout: "0123456789"}

- name: retry_create
  steps: Through the proxy, create a session labelled scenario=retry. Count the sessions with that label, and delete it.
  proxy: drop
  faults: 1
  expect: {state: running, sessions: 1}

- name: retry_exec
  steps: Through the proxy, run `echo ran >>runs; cat runs`. Then read the file runs.
  proxy: drop
  faults: 1
  expect: {stdout: "ran\n", file: "ran\n"}

- name: stdin
  steps: Stream `tr a-z A-Z` with stdin_open. Write "one ", then "two", end the input, and wait.
  expect: {stdout: ONE TWO, exit_code: 0}

- name: signal
  steps: Stream `sleep 60`, send it SIGTERM, and wait.
  expect: {exit_code: 143}

- name: terminal
  steps: |
    Open a terminal of 30 rows and 100 columns with the command `stty size; read -r word; stty size; echo "got $word"; exit 7`.
    Once it has shown a line, resize it to 40 by 120, type "hi\n", and read to the end. Split what it showed at "\r\n".
  expect: {lines: [30 100, hi, 40 120, got hi, ""], exit_code: 7}

- name: files
  steps: |
    Write the bytes 00 ff 0a 80 to "f/a b&ü.bin" with mode 0600, read them back, and stat the file.
    Make the directory f/sub, move the file to f/moved, and list f. Remove f recursively, and read f/moved.
  expect:
    hex: 00ff0a80
    size: 4
    mode: "0600"
    names: [moved, sub]
    missing: {kind: other, code: file_not_found}

- name: directories
  steps: |
    In SCRATCH, make up/bin/run ("#!/bin/sh\necho ran\n", mode 0755) and a link up/link to bin/run. Upload up as tree.
    Run `tree/link && echo new >tree/bin/made`. Download tree into SCRATCH/down, and look at bin/made, bin/run and link.
  expect: {stdout: "ran\n", made: "new\n", mode: "0755", link: bin/run}

- name: watch
  steps: Make the directory /tmp/watched and watch it. Run `mkdir /tmp/watched/new`, and take the first change.
  expect: {type: create, path: /tmp/watched/new}

- name: ports
  steps: |
    Write "served" to www/page. Stream `python3 -u -m http.server 8000 -b 127.0.0.1 -d www` until its first output.
    Dial port 8000, send "GET /page HTTP/1.0\r\n\r\n", end the input, and read to the end; the body follows the blank line.
    Create a link to the port. Ask BULKHEAD_URL for /page with the link's host as Host and its token as Bulkhead-Link-Token.
    Count the links, delete that one, and count again. Dial port 8001.
  expect:
    tunnel_body: served
    link_body: served
    links: [1, 0]
    unopened: {kind: denied, code: forbidden}

- name: paging
  steps: Run `mkdir many; cd many; touch $(seq -w 450)`, and list many, which takes more than one page.
  expect: {count: 450, first: "001", last: "450"}

- name: code
  steps: |
    Run these as Python cells: `x = 6 * 7; print(x)`, `x + 1` and `1 / 0`. counted is the third's execution_count less the first's.
    Run the JavaScript cell `console.log(6 * 7)`.
  expect: {stdout: "42\n", text: "43", error: ZeroDivisionError, counted: 2, javascript: "42\n"}

- name: code_contexts
  steps: |
    Create a Python context. In it run `y = 5` and `y`, restart it, and run `y` again.
    See whether the list of contexts has it, delete it, and look again.
  expect: {text: "5", after_restart: NameError, listed: [true, false]}

- name: code_resume
  steps: Through the proxy, stream the Python cell `print("naïve → done"); 6 * 7` to its end. Take the text of each result.
  proxy: cut
  faults: 2
  expect: {stdout: "naïve → done\n", texts: ["42"]}

- name: pause_resume
  steps: In a new session, write "kept" to note, and pause. Run `true`. Resume, and read note.
  expect:
    paused: paused
    meanwhile: {kind: other, code: session_paused}
    resumed: running
    note: kept

- name: snapshot_fork
  steps: |
    In a new session, write "first" to note, take a snapshot, write "second", and fork one copy. Read note in the copy.
    Start a session from the snapshot, and read note there. List the snapshot's changes, and delete it.
  expect: {fork: second, from_snapshot: first, changes_have_note: true}

- name: scope_exit
  steps: |
    Create a session in a scope that ends normally, and another in one that fails with the error "boom".
    Get each afterwards.
  expect: {normal: deleted, failed: deleted, error: boom}

- name: scope_quarantine
  steps: |
    As the owner, whose delete would go through: create a session in a scope that ends normally, and another in one that
    fails with the error "boom". Inside each scope, kill its session with the mode quarantine.
    Get each afterwards, and lift the kills with then=destroy.
  expect: {normal: quarantined, failed: quarantined, error: boom}

- name: denial
  steps: |
    With the service account's key, list the tenants.
    In a new session under gated, run `echo guarded`. As the owner, deny its approval with the reason "not today". Run it again.
  expect:
    forbidden: {kind: denied, code: forbidden}
    refused: {kind: denied, code: approval_denied}
    has_reason: true

- name: approval
  steps: |
    In a new session under gated, run `echo guarded`. As the owner, get the error's approval and approve it. Await the decision, and run it again.
    With a client that waits on a hold, and approves as the owner when it is told of one, run `echo guarded twice`.
  expect:
    held: {kind: pending, code: approval_required}
    summary: run echo guarded
    decision: approved
    stdout: "guarded\n"
    holds: 1
    waited_stdout: "guarded twice\n"

- name: quota
  steps: With SMALL_KEY, create a session, and then a second.
  expect:
    second: {kind: quota, code: quota_exceeded}
    name: max_sessions
    limit: 1
    retryable: true

- name: kill
  steps: |
    In a new session for the customer "doomed", stream `sleep 60`. As the owner, kill that customer with the mode destroy.
    Wait for the stream, run `true`, and create another session for the customer.
    Kill another new session with the mode quarantine, and run `true` in it. As the owner, lift that kill with then=destroy.
  expect:
    stream_kind: killed
    destroyed: {kind: killed, code: session_ended}
    latched: {kind: killed, code: killed}
    quarantined: {kind: killed, code: session_quarantined}

- name: events
  steps: Run `echo recorded`, then follow the shared session's events of the type command.start from the beginning, and take the first.
  expect: {type: command.start, same_session: true}

- name: administration
  steps: |
    As the owner: save "version: 1\ntier: development\n" as the policy saved, and get it. Put the secret token, for the host api.example.test,
    list the secrets' names, and revoke it. Create the account robot with a key, get /me with that key, revoke the key, and try again.
    Get the usage as CSV by customer, and take its first cell.
    With the service account's key: create a task whose purpose is "sample", end it, and get it.
    As the operator: create a tenant with a random name, suspend it, and delete it.
  expect:
    revision: 1
    document: "version: 1\ntier: development\n"
    secrets: [token]
    me: robot
    revoked: {kind: other, code: unauthenticated}
    csv: customer
    task: ended
    tenant: suspended
