package policy

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	maxUpdates = 1000
	// MaxPushHead bounds what comes before a push's pack.
	MaxPushHead = MaxBody
)

// Push is what a git push asks for. Git sends one with no updates ahead of a large one.
type Push struct {
	Updates      []RefUpdate `json:"updates,omitempty"`
	Capabilities []string    `json:"-"`
}

// RefUpdate moves a ref between two objects. All zeros stand for none.
type RefUpdate struct {
	Ref string `json:"ref"`
	Old string `json:"old"`
	New string `json:"new"`
}

func (u RefUpdate) deletes() bool { return strings.Trim(u.New, "0") == "" }

var updateLine = regexp.MustCompile(`^(?:([0-9a-f]{40}) ([0-9a-f]{40})|([0-9a-f]{64}) ([0-9a-f]{64})) (.*)$`)

// ReadPush reads up to the pack, and no further. It returns what it has understood even with an error, so that git can be answered.
func ReadPush(body io.Reader) (*Push, error) {
	body, push := io.LimitReader(body, MaxPushHead), &Push{}
	for {
		line, last, err := readPacket(body)
		if err != nil {
			return push, err
		} else if last && slices.Contains(push.Capabilities, "push-options") {
			return push, errors.New("it has push options, which can make a server do more than move a ref")
		} else if last {
			return push, nil
		}
		line, capabilities, announces := strings.Cut(strings.TrimSuffix(line, "\n"), "\x00")
		found := updateLine.FindStringSubmatch(line)
		switch {
		case line == "push-cert":
			return push, errors.New("it is a signed push; push with --no-signed")
		case strings.HasPrefix(line, "shallow ") && !announces:
			continue
		case found == nil || announces && len(push.Updates) > 0: // git itself would take capabilities from any line
			return push, fmt.Errorf("%.100q is no update of a ref", line)
		case !validRef(found[5]):
			return push, fmt.Errorf("%.100q is not a ref's full name", found[5])
		case len(push.Updates) == maxUpdates:
			return push, fmt.Errorf("it updates more than %d refs", maxUpdates)
		case announces:
			push.Capabilities = strings.FieldsFunc(capabilities, func(r rune) bool { return r <= ' ' || r == '=' })
		}
		push.Updates = append(push.Updates, RefUpdate{Ref: found[5], Old: found[1] + found[3], New: found[2] + found[4]})
	}
}

func readPacket(body io.Reader) (line string, flush bool, _ error) {
	cut := errors.New("its list of refs breaks off, or is over 1 MiB")
	var head [4]byte
	if _, err := io.ReadFull(body, head[:]); err != nil {
		return "", false, cut
	}
	size, err := strconv.ParseUint(string(head[:]), 16, 16)
	if err != nil || size != 0 && size <= 4 {
		return "", false, errors.New("it is not in git's packet format")
	} else if size == 0 {
		return "", true, nil
	}
	data := make([]byte, size-4)
	if _, err := io.ReadFull(body, data); err != nil {
		return "", false, cut
	}
	return string(data), false, nil
}

// Packet frames a line as git's protocol does.
func Packet(line string) string { return fmt.Sprintf("%04x%s", len(line)+4, line) }

// validRef follows git-check-ref-format, and takes only printable text.
func validRef(ref string) bool {
	if !strings.HasPrefix(ref, "refs/") || len(ref) > 1024 || !printable(ref) || strings.ContainsAny(ref, ` ~^:?*[\`) ||
		strings.Contains(ref, "..") || strings.Contains(ref, "@{") || strings.HasSuffix(ref, ".") {
		return false
	}
	return !slices.ContainsFunc(strings.Split(ref, "/"), func(part string) bool {
		return part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock")
	})
}

const pushMedia = "application/x-git-receive-pack-request"

// pushOf makes the start of a push of some refs, for a test or a probe. One that starts with a colon is deleted.
func pushOf(refs []string, task Task) string {
	var body strings.Builder
	for _, ref := range refs {
		name, deleted := strings.CutPrefix(ref, ":")
		objects := map[bool]string{false: "0 1", true: "1 0"}[deleted]
		body.WriteString(Packet(strings.Repeat(objects[:1], 40) + " " + strings.Repeat(objects[2:], 40) + " " + task.fill(name)))
	}
	return body.String() + "0000"
}

func parsePushed(text string) (string, error) {
	name, deleted := strings.CutPrefix(text, ":")
	ref, err := parseRef(name)
	if strings.Contains(ref, "*") {
		return "", fmt.Errorf("%.100q is a pattern; name one ref", text)
	} else if deleted {
		ref = ":" + ref
	}
	return ref, err
}
