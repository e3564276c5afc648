package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/bulkhead-sandbox/bulkhead/internal/bounded"
)

// override sets each key from the variable that is named after its path, such as
// BULKHEAD_WORKER_LEASE, or from the file that the same name with _FILE gives.
func override(section reflect.Value, prefix string) (err error) {
	for i := range section.NumField() {
		field := section.Field(i)
		name := prefix + "_" + strings.ToUpper(section.Type().Field(i).Tag.Get("yaml"))
		if field.Kind() == reflect.Struct {
			err = cmp.Or(err, override(field, name))
		} else if text, failed := variable(name); text != "" || failed != nil {
			err = cmp.Or(err, failed, assign(field, name, text))
		}
	}
	return err
}

func variable(name string) (string, error) {
	text, path := os.Getenv(name), os.Getenv(name+"_FILE")
	if path == "" {
		return text, nil
	} else if text != "" {
		return "", fmt.Errorf("both %s and %[1]s_FILE are set; keep one", name)
	}
	saved, err := bounded.ReadFile(path, 16)
	if err != nil {
		return "", fmt.Errorf("%s_FILE: %w", name, err)
	} else if text = strings.TrimSpace(strings.TrimPrefix(string(saved), "\ufeff")); text == "" {
		return "", fmt.Errorf("%s_FILE: %s is empty", name, path)
	} else if strings.Contains(text, "\x00") {
		return "", fmt.Errorf("%s_FILE: %s is not UTF-8 text", name, path)
	}
	return text, nil
}

var plainLists = []reflect.Type{reflect.TypeFor[[]string](), reflect.TypeFor[[]netip.Prefix]()}

// assign takes text as it is for a string, and as YAML for anything else. A list needs no brackets.
func assign(field reflect.Value, name, text string) error {
	if field.Kind() == reflect.String {
		field.SetString(strings.TrimSpace(text))
		return nil
	} else if slices.Contains(plainLists, field.Type()) && !strings.HasPrefix(text, "[") {
		text = "[" + text + "]"
	}
	field.SetZero()
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(field.Addr().Interface()); err != nil {
		return fmt.Errorf("%s: %w", name, readable(err))
	}
	return nil
}
