package main

import (
	"bufio"
	"io"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

func shell(command string) sdk.ExecRequest { return sdk.ExecRequest{Command: command} }

func background(command string) sdk.ProcessRequest {
	return sdk.ProcessRequest{ExecRequest: shell(command)}
}

func wait(stream *sdk.Stream, err error) sdk.ExecResult {
	check(err)
	var stdout, stderr strings.Builder
	exit := must(stream.Wait(ctx, &stdout, &stderr))
	return sdk.ExecResult{Exit: *exit, Stdout: stdout.String(), Stderr: stderr.String()}
}

func execute(f fixtures) seen {
	result := must(f.client.Exec(ctx, f.id, sdk.ExecRequest{
		Command: `cat; echo "$WORD $PWD"; echo oops >&2; exit 3`, Stdin: "in ", Env: map[string]string{"WORD": "héllo"}, Cwd: "/tmp",
	}))
	return seen{
		"stdout": result.Stdout, "stderr": result.Stderr, "exit_code": result.ExitCode,
		"argv_stdout": must(f.client.Exec(ctx, f.id, sdk.ExecRequest{Argv: []string{"echo", "$HOME *"}})).Stdout,
		"timed_out":   must(f.client.Exec(ctx, f.id, sdk.ExecRequest{Command: "sleep 60", TimeoutSeconds: 0.1})).TimedOut,
		"missing":     classify(problem(f.client.Exec(ctx, f.id, sdk.ExecRequest{Argv: []string{"no-such-program"}}))),
	}
}

func streamResume(f fixtures) seen {
	result := wait(f.proxied.ExecStream(ctx, f.id, background("printf 'naïve → 🙂 done'; printf oops >&2; exit 3")))
	return seen{"stdout": result.Stdout, "stderr": result.Stderr, "exit_code": result.ExitCode}
}

func attach(f fixtures) seen {
	started := must(f.client.StartProcess(ctx, f.id, background("printf 0123456789")))
	wait(f.client.Attach(ctx, f.id, started.ID, 0))
	return seen{
		"stdout":        wait(f.client.Attach(ctx, f.id, started.ID, 4)).Stdout,
		"state":         must(f.client.GetProcess(ctx, f.id, started.ID)).State,
		"result_stdout": must(f.client.GetResult(ctx, f.id, started.ID, sdk.EncodingUTF8)).Stdout,
	}
}

func retryExec(f fixtures) seen {
	result := must(f.proxied.Exec(ctx, f.id, shell("echo ran >>runs; cat runs")))
	return seen{"stdout": result.Stdout, "file": text(f.files.Read(ctx, "runs"))}
}

func stdin(f fixtures) seen {
	stream := must(f.client.ExecStream(ctx, f.id, sdk.ProcessRequest{ExecRequest: shell("tr a-z A-Z"), StdinOpen: true}))
	check(f.client.WriteStdin(ctx, f.id, stream.ProcessID, strings.NewReader("one "), false))
	result := wait(stream, stream.Feed(ctx, strings.NewReader("two")))
	return seen{"stdout": result.Stdout, "exit_code": result.ExitCode}
}

func signal(f fixtures) seen {
	stream := must(f.client.ExecStream(ctx, f.id, background("sleep 60")))
	check(f.client.Signal(ctx, f.id, stream.ProcessID, "SIGTERM"))
	return seen{"exit_code": wait(stream, nil).ExitCode}
}

func terminal(f fixtures) seen {
	tty := must(f.client.Terminal(ctx, f.id, sdk.TerminalOptions{
		Size: sdk.TTYSize{Rows: 30, Cols: 100}, Command: `stty size; read -r word; stty size; echo "got $word"; exit 7`,
	}))
	defer tty.Close()
	screen := bufio.NewReader(tty)
	shown := must(screen.ReadString('\n'))
	check(tty.Resize(sdk.TTYSize{Rows: 40, Cols: 120}))
	must(io.WriteString(tty, "hi\n"))
	shown += string(must(io.ReadAll(screen)))
	return seen{"lines": strings.Split(shown, "\r\n"), "exit_code": tty.Exit.ExitCode}
}
