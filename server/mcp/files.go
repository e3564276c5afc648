package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	mcpsdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/internal/text"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/sessions"
	"github.com/bulkhead-sandbox/bulkhead/store"
)

// maxEdited bounds a file that the server holds whole, and maxSkipped how far it looks for a line.
const maxEdited, maxSkipped = 4 << 20, 64 << 20

// maxEdits is how many such files one tenant can have held at once.
const maxEdits = 8

type (
	readInput struct {
		Path      string `json:"path" jsonschema:"Absolute, or relative to the working directory"`
		FirstLine int    `json:"first_line,omitempty" jsonschema:"Counted from 1"`
		Lines     int    `json:"lines,omitempty" jsonschema:"Default: as many as fit"`
	}
	writeInput struct {
		Path    string `json:"path"`
		Content string `json:"content"`
	}
	editInput struct {
		Path    string `json:"path"`
		OldText string `json:"old_text" jsonschema:"Exactly as in the file, with enough around it to be found only once"`
		NewText string `json:"new_text"`
		All     bool   `json:"all,omitempty" jsonschema:"Replace it wherever it is found"`
	}
	listInput struct {
		Path   string `json:"path,omitempty" jsonschema:"Default: the working directory"`
		Cursor string `json:"cursor,omitempty" jsonschema:"From a listing that had more"`
	}
)

var readOnly = &mcpsdk.ToolAnnotations{ReadOnlyHint: true}

func addFileTools(tools *mcpsdk.Server) {
	add(tools, &mcpsdk.Tool{Name: "read_file", Annotations: readOnly, Description: "Read a text file or an image in the sandbox. A long file comes in parts."}, (*visit).readFile)
	add(tools, &mcpsdk.Tool{Name: "write_file", Description: "Create or replace a text file in the sandbox, with its directories."}, (*visit).writeFile)
	add(tools, &mcpsdk.Tool{Name: "edit_file", Description: "Replace a piece of text in a file in the sandbox, and leave the rest as it is."}, (*visit).editFile)
	add(tools, &mcpsdk.Tool{Name: "list_files", Annotations: readOnly, Description: "List one directory in the sandbox. To search, use run_command."}, (*visit).listFiles)
}

func (v *visit) file(name string) (sessions.FileRef, error) {
	id, err := v.session()
	return sessions.FileRef{SessionID: id, Path: name}, err
}

func (v *visit) open(name string) (io.ReadCloser, error) {
	ref, err := v.file(name)
	if err != nil {
		return nil, err
	}
	return v.sessions.Download(v.ctx, v.caller, ref, sessions.File)
}

// brokeOff is for an error in the middle of a download, which has no cause of its own.
func brokeOff(err error) error {
	return problem.New(sdk.CodeSandboxError, "the file broke off: %v", err)
}

func (v *visit) readFile(in readInput) (*mcpsdk.CallToolResult, error) {
	if in.FirstLine < 0 || in.Lines < 0 {
		return nil, problem.Invalid("first_line", "it and lines must not be negative")
	}
	body, err := v.open(in.Path)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	start, err := io.ReadAll(io.LimitReader(body, maxImage+1))
	if err != nil {
		return nil, brokeOff(err)
	} else if picture := imageOf(start); picture != nil {
		return &mcpsdk.CallToolResult{Content: []mcpsdk.Content{picture}}, nil
	} else if bytes.IndexByte(start, 0) >= 0 {
		return nil, problem.Invalid("path", "the file is neither text nor an image of up to 1 MiB; look at it with run_command or run_code")
	}
	shown, err := pickLines(io.MultiReader(bytes.NewReader(start), body), max(in.FirstLine, 1), cmp.Or(in.Lines, math.MaxInt))
	return say("%s", shown), err
}

// pickLines says where to go on, if it stops before the end.
func pickLines(file io.Reader, first, count int) (string, error) {
	lines, number, skipped := bufio.NewReaderSize(file, maxOutput), 1, 0
	var shown []byte
	for {
		piece, err := lines.ReadSlice('\n')
		switch partial := errors.Is(err, bufio.ErrBufferFull); {
		case err != nil && !partial && err != io.EOF: // a wrapped one is a break
			return "", brokeOff(err)
		case len(piece) == 0 && len(shown) == 0:
			return fmt.Sprintf("[There is nothing here. The file has %d whole lines.]", number-1), nil
		case len(piece) == 0:
			return string(shown), nil
		case number < first:
			if skipped += len(piece); skipped > maxSkipped {
				return "", problem.Invalid("first_line", "is more than %d MiB into the file; use run_command", maxSkipped>>20)
			}
		case partial && len(shown) == 0:
			return fmt.Sprintf("%s\n[Line %d is longer than this. Use run_command for the rest of it.]", text.WholeRunes(piece), number), nil
		case number-first >= count || len(shown)+len(piece) > maxOutput:
			return fmt.Sprintf("%s[There is more. Read on with first_line %d.]", shown, number), nil
		default:
			shown = append(shown, piece...)
		}
		if err == nil {
			number++
		}
	}
}

func (v *visit) writeFile(in writeInput) (*mcpsdk.CallToolResult, error) {
	ref, err := v.file(in.Path)
	if err != nil {
		return nil, err
	}
	written, err := v.sessions.Upload(v.ctx, v.caller, ref, sessions.Upload{Body: strings.NewReader(in.Content), Size: int64(len(in.Content))})
	if err != nil {
		return nil, err
	}
	return say("Wrote %d bytes to %.500s.", len(in.Content), written.Path), nil
}

func (v *visit) editFile(in editInput) (*mcpsdk.CallToolResult, error) {
	done, err := v.edits.Take(v.ctx, v.caller.TenantID, maxEdits)
	if err != nil {
		return nil, err
	}
	defer done()
	body, err := v.open(in.Path)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	content, err := io.ReadAll(io.LimitReader(body, maxEdited+1))
	switch found := bytes.Count(content, []byte(in.OldText)); {
	case err != nil:
		return nil, brokeOff(err)
	case in.OldText == "":
		return nil, problem.Invalid("old_text", "is empty; use write_file for a whole file")
	case len(content) > maxEdited || len(content)+found*(len(in.NewText)-len(in.OldText)) > maxEdited:
		return nil, problem.Invalid("path", "the file is, or would be, over %d MiB; use run_command", maxEdited>>20)
	case found == 0:
		return nil, problem.Invalid("old_text", "is not in the file; read it again, and mind its spaces and line endings")
	case found > 1 && !in.All:
		return nil, problem.Invalid("old_text", "is in the file %d times; give more of what is around it, or set all", found)
	}
	return v.writeFile(writeInput{in.Path, strings.ReplaceAll(string(content), in.OldText, in.NewText)})
}

func (v *visit) listFiles(in listInput) (*mcpsdk.CallToolResult, error) {
	ref, err := v.file(cmp.Or(in.Path, "."))
	if err != nil {
		return nil, err
	}
	page, err := v.sessions.ListDirectory(v.ctx, v.caller, ref, store.Paging{Cursor: in.Cursor, Limit: 200})
	if err != nil {
		return nil, err
	}
	var shown excerpt
	for _, file := range page.Items {
		detail := map[string]string{sdk.TypeDirectory: "/", sdk.TypeSymlink: " -> " + file.LinkTarget, sdk.TypeFile: fmt.Sprintf(" (%d bytes)", file.Size)}[file.Type]
		shown.add([]byte(text.Visible(file.Name+detail) + "\n"))
	}
	if page.NextCursor != "" {
		shown.add(fmt.Appendf(nil, "[There is more. List on with the cursor %s.]", page.NextCursor))
	}
	return say("%s", cmp.Or(shown.String(), "[The directory is empty.]")), nil
}
