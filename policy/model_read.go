package policy

import (
	"bytes"
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"
)

const (
	// MaxCall is the largest call to a model that a rule can read.
	MaxCall = 16 << 20
	// maxCallValues bounds what a call takes when it is parsed.
	maxCallValues = 200_000
	maxFeatures   = 16
)

// Call is a request to a model.
type Call struct {
	Format string `json:"format"`
	Model  string `json:"model,omitempty"`
	// Features are what it has the provider do beyond inference.
	Features []string `json:"features,omitempty"`
	Digest   string   `json:"digest"`

	// TextBytes is its size with each image and file cut to mediaBytes, and MaxTokens its own bound on a reply, if it has one.
	TextBytes, MaxTokens int64 `json:"-"`
	// Replies is how many it asks for, if more than one.
	Replies int64 `json:"-"`
	// Free is set if it only counts tokens, and Continued if the provider adds a conversation that it has stored.
	Free, Continued bool `json:"-"`
	// Prompt is nil unless a rule records text.
	Prompt *Transcript `json:"-"`
}

// unread are the keys of what a provider only shows to the model. Schemas and tools' arguments may have any keys.
func unread(key string, depth int) bool {
	return key == "input" && depth > 1 ||
		slices.Contains([]string{"arguments", "client_metadata", "input_examples", "input_schema", "logit_bias", "metadata", "output_schema", "parameters", "schema"}, key)
}

func readCall(request Request, body []byte, withPrompt bool) (*Call, error) {
	s, _ := examine(request)
	if len(body) > MaxCall {
		return nil, errors.New("it is larger than 16 MiB")
	}
	err := checkMedia(request.Headers["content-type"])
	value, errParse := (&validJSON{rest: body, unread: unread, room: maxCallValues}).parse()
	top, isObject := value.(object)
	if err := cmp.Or(err, errParse); err != nil {
		return nil, err
	} else if !isObject {
		return nil, errors.New("it is not a JSON object")
	}
	call := &Call{Format: s.callFormat(), Digest: "sha256:" + hash(body), TextBytes: int64(len(body)), Free: strings.HasSuffix(s.Path, "_tokens")}
	for key, value := range top.fields {
		if err := call.readSetting(fold(key), value); err != nil {
			return nil, err
		}
	}
	call.search("", top)
	if call.Features = sortedSet(call.Features); len(call.Features) > maxFeatures {
		return nil, errors.New("it has too many kinds of tool")
	} else if withPrompt {
		call.Prompt = promptOf(top)
	}
	return call, nil
}

// settingFeatures are the settings that turn on a feature.
var settingFeatures = map[string]string{
	"mcp_servers": "mcp", "web_search_options": "web_search", "search_parameters": "web_search", "plugins": "plugins", "container": "code_execution",
	"prompt": "stored_prompt", "background": "background", "models": "fallbacks", "fallbacks": "fallbacks",
}

// Some models search the web whatever the call says.
var searchingModel = regexp.MustCompile(`(?i)search|:online$`)

func (c *Call) readSetting(key string, value any) error {
	list, isList := value.([]any)
	switch number, _ := value.(int64); {
	case value == nil || value == false || isList && len(list) == 0:
	case key == "model":
		if c.Model, _ = value.(string); !plainName(c.Model) {
			return errors.New("its model is not a plain name")
		} else if searchingModel.MatchString(c.Model) {
			c.Features = append(c.Features, "web_search")
		}
	case key == "max_tokens" || key == "max_completion_tokens" || key == "max_output_tokens":
		c.MaxTokens = max(c.MaxTokens, min(number, 1<<20))
	case key == "n":
		c.Replies = min(number, 128)
	case key == "previous_response_id" || key == "conversation":
		c.Continued = true
	case settingFeatures[key] != "":
		c.Features = append(c.Features, settingFeatures[key])
	}
	return nil
}

// search looks at any depth, since messages can bring tools too.
func (c *Call) search(key string, value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			c.search(key, item)
		}
	case object:
		if key == "tools" {
			c.readTool(value)
		}
		if media, isLong := value.fields["data"].(longText); isLong && (key == "input_audio" || (key == "source" && value.fields["type"] == "base64")) {
			c.discount(media)
		}
		for inner, child := range value.fields {
			// Elsewhere a url is only cited.
			if inner = fold(inner); inner == "url" && (key == "source" || strings.HasSuffix(key, "_url")) {
				inner = "source_url"
			}
			c.search(inner, child)
		}
	case string:
		if strings.HasSuffix(key, "_url") && key != "server_url" && !strings.HasPrefix(value, "data:") {
			c.Features = append(c.Features, "url_fetch")
		}
	case longText:
		if isURL := strings.HasSuffix(key, "_url"); (isURL || key == "file_data") && bytes.HasPrefix(value, []byte(`"data:`)) {
			c.discount(value)
		} else if isURL {
			c.search(key, value.String())
		}
	}
}

// mediaBytes is text that costs about as much as a large image.
const mediaBytes = 6000

func (c *Call) discount(media longText) { c.TextBytes -= int64(max(len(media)-mediaBytes, 0)) }

var (
	toolVersion = regexp.MustCompile(`(_preview)?(_20\d\d_?\d\d_?\d\d)?$`)
	// clientTools are run by the caller, or reach nothing. Any other is taken to be the provider's.
	clientTools = strings.Fields(`apply_patch bash computer computer_use custom function local_shell memory namespace text_editor
		tool_search tool_search_tool_bm25 tool_search_tool_regex`)
)

func (c *Call) readTool(tool object) {
	if tool.misspells("type") || tool.misspells("environment") {
		c.Features = append(c.Features, "unknown")
	}
	given := tool.fields["type"]
	kind, _ := given.(string)
	switch kind = toolVersion.ReplaceAllString(kind, ""); {
	case given == nil || slices.Contains(clientTools, kind):
	case kind == "shell" && (tool.fields["environment"] == nil || valueAt(tool, "environment.type") == "local"):
	case kind == "shell" || kind == "code_interpreter":
		c.Features = append(c.Features, "code_execution")
	case kind == "mcp_toolset":
		c.Features = append(c.Features, "mcp")
	case fieldPattern.MatchString(kind) && !strings.Contains(kind, "*"):
		c.Features = append(c.Features, kind)
	default:
		c.Features = append(c.Features, "unknown")
	}
}
