package policy

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// VolumeGrant lets volumes be attached.
type VolumeGrant struct {
	// Name can end in *.
	Name     string `json:"name"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

func parseVolumeName(text string) (string, error) {
	if text != "*" && !StoredName.MatchString(strings.TrimSuffix(text, "*")) {
		return "", fmt.Errorf("%.60q must be a volume's name, or the start of one and *", text)
	}
	return text, nil
}

func (r *reader) volumes(list *yaml.Node) []VolumeGrant {
	return grants(r, list, "volumes", "name", func(f fields) VolumeGrant {
		return VolumeGrant{one(r, f["name"], "name", parseVolumeName), one(r, f["read_only"], "read_only", parseBool)}
	}, "read_only")
}

func (g VolumeGrant) covers(other VolumeGrant) bool { //nolint:unused // through a type parameter
	prefix, wild := strings.CutSuffix(g.Name, "*")
	return (g.Name == other.Name || (wild && strings.HasPrefix(other.Name, prefix))) && (other.ReadOnly || !g.ReadOnly)
}

// CheckVolume says why a volume may not be attached, if it may not.
func (s Stack) CheckVolume(name string, readOnly bool) error {
	if layer := refusing(s, func(p *Policy) []VolumeGrant { return p.Volumes }, VolumeGrant{name, readOnly}); layer != "" {
		return fmt.Errorf("the policy %s does not let the volume %s be %s; it needs `volumes: [%[2]s]`, or --allow volume:%[2]s",
			layer, name, map[bool]string{true: "read", false: "written"}[readOnly])
	}
	return nil
}
