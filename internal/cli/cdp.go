package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

const maxCDPLine = 16 << 20

func (a *app) cdpCommand() *cobra.Command {
	return &cobra.Command{
		Use: "cdp SESSION", Short: "Drive a session's Chromium over CDP",
		Long: "Send each line of standard input to the session's Chromium, and print each reply and event as a line of JSON.\n" +
			"It ends once the input has, and every message has its reply. The policy must open port 9222.",
		Example: `  echo '{"id":1,"method":"Browser.getVersion"}' | bulkhead cdp SESSION`,
		Args:    cobra.ExactArgs(1), ValidArgsFunction: a.completeSessions,
		RunE: a.withClient(func(ctx context.Context, client *sdk.Client, args []string) error {
			browser, err := client.CDP(ctx, args[0])
			if err != nil {
				return err
			}
			defer browser.Close()
			return converse(ctx, browser, os.Stdin)
		}),
	}
}

// cdpMessage has an ID if it is a call or its reply, and none if it is an event.
type cdpMessage struct {
	ID *int64 `json:"id"`
}

func converse(ctx context.Context, browser *sdk.CDP, input io.Reader) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	owed, ended := make(chan int), make(chan struct{})
	owe := func(replies int) {
		select {
		case owed <- replies:
		case <-ctx.Done():
		}
	}
	go func() {
		if err := sendCalls(ctx, browser, input, owe); err != nil {
			stop(err)
		} else {
			close(ended)
		}
	}()
	go func() { stop(printReplies(ctx, browser, owe)) }()
	for unanswered, sending := 0, ended; sending != nil || unanswered > 0; {
		select {
		case change := <-owed:
			unanswered += change
		case <-sending:
			sending = nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func sendCalls(ctx context.Context, browser *sdk.CDP, input io.Reader, owe func(int)) error {
	lines := bufio.NewScanner(input)
	lines.Buffer(nil, maxCDPLine)
	for number := 1; lines.Scan(); number++ {
		var call cdpMessage
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		} else if json.Unmarshal(line, &call) != nil || call.ID == nil {
			return fmt.Errorf(`line %d must be one JSON object, with a whole number as its "id"`, number)
		}
		owe(1)
		if err := browser.Send(ctx, line); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("a line is over the limit of %d MiB", maxCDPLine>>20)
	}
	return lines.Err()
}

func printReplies(ctx context.Context, browser *sdk.CDP, owe func(int)) error {
	for {
		var reply cdpMessage
		message, err := browser.Receive(ctx)
		if err != nil {
			return fmt.Errorf("the browser's connection ended: %w", err)
		} else if json.Unmarshal(message, &reply) != nil {
			return errors.New("the browser sent what is not a CDP message")
		} else if err := json.NewEncoder(jsonOut).Encode(json.RawMessage(message)); err != nil {
			return err
		} else if reply.ID != nil {
			owe(-1)
		}
	}
}
