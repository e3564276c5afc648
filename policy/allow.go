package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// WithPresets parses a policy, or takes Default if source is nil, and adds to its
// rules. Each addition is a preset, preset:host[:port], host[:port] for all
// HTTPS requests to it, port:number or volume:name.
func WithPresets(file string, source []byte, additions []string) (*Policy, error) {
	if source == nil {
		source = Default.canonical
	}
	var extra Document
	for _, addition := range additions {
		var err error
		switch kind, what, _ := strings.Cut(addition, ":"); kind {
		case "port":
			what, err = canonicalPorts(what)
			extra.Ports = append(extra.Ports, PortGrant{Port: what})
		case "volume":
			what, err = parseVolumeName(what)
			extra.Volumes = append(extra.Volumes, VolumeGrant{Name: what})
		default:
			var rules []Rule
			rules, err = parseAddition(addition)
			extra.Rules = append(extra.Rules, rules...)
		}
		if err != nil {
			return nil, fmt.Errorf("--allow %.100q: %w", addition, err)
		}
	}
	return parse(cmp.Or(file, "--allow"), source, false, extra)
}

func parseAddition(text string) ([]Rule, error) {
	given := Rule{Effect: Allow, line: 1}
	name, place, hasPlace := strings.Cut(text, ":")
	isPreset := slices.Contains(presetNames(), name)
	_, notPort := parsePort(place)
	switch {
	case strings.Contains(text, "/"):
		return nil, errors.New("give a preset or host[:port], not a URL; for paths, write a policy")
	case name == presetContributor:
		return nil, errNoRepos
	case isPreset && !hasPlace:
		return expandPreset(name, presetOptions{Rule: given}), nil
	case isPreset && notPort != nil:
	case !strings.ContainsAny(name, ".*") && notPort != nil:
		return nil, fmt.Errorf("there is no such preset; %s", suggest(name, presetNames()))
	default:
		isPreset, place = false, text
	}
	host, port, hasPort := strings.Cut(place, ":")
	host, err := CanonicalHostPattern(host)
	if err != nil {
		return nil, err
	}
	given.Hosts = []string{host}
	if hasPort {
		number, err := parsePort(port)
		if err != nil {
			return nil, fmt.Errorf("port: %w", err)
		}
		given.Ports = []uint16{number}
	}
	if isPreset {
		return expandPreset(name, presetOptions{Rule: given}), nil
	}
	given.dropDefaults()
	if given.Name = fmt.Sprintf("allow %.200s", host); len(given.Ports) > 0 {
		given.Name += ":" + port
	}
	return []Rule{given}, nil
}
