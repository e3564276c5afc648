package deploy

import (
	"crypto/rand"
	"encoding/json"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// project is what `docker-compose config` makes of the file, in a copy of the checkout.
type project struct {
	Name     string
	Services map[string]*service
	Secrets  map[string]struct{ File string }
	dir      string
}

type service struct {
	Image, User         string
	Build               struct{ Context string }
	Entrypoint, Command []string
	Environment         map[string]string
	Init, Privileged    bool
	ReadOnly            bool     `json:"read_only"`
	CapDrop             []string `json:"cap_drop"`
	StopSignal          string   `json:"stop_signal"`
	StopGracePeriod     string   `json:"stop_grace_period"`
	Tmpfs               []string
	Healthcheck         struct{ Test []string }
	Secrets             []struct{ Source, Target string }
	Networks            map[string]struct{ Aliases []string }
	DependsOn           map[string]struct{ Condition string } `json:"depends_on"`
	Volumes             []struct {
		Type, Source, Target string
		ReadOnly             bool `json:"read_only"`
	}
	Ports []struct {
		HostIP    string `json:"host_ip"`
		Published string
		Target    int
	}
}

// newProject does what a user does before `docker compose up`.
func newProject(t *testing.T) *project {
	t.Helper()
	dir := scratchDisk(t)
	p := &project{dir: dir}
	run(t, "sh", "-ec", `tar -C "$1" -c --exclude=secrets --exclude=node_modules Dockerfile docker-compose.yml deploy/compose | tar -C "$2" -x`, "sh", inRepository(""), dir)
	p.init(t)
	printed := run(t, tool("docker-compose"), "--file", filepath.Join(dir, "docker-compose.yml"), "--project-name", strings.ToLower(rand.Text()), "config", "--format", "json")
	require.NoError(t, json.Unmarshal([]byte(printed), p))
	return p
}

// scratchDisk is ext4 in memory. A worker refuses tmpfs, and on a real disk, writing and
// deleting the base image takes longer than all else.
func scratchDisk(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	run(t, "mount", "-t", "tmpfs", "scratch", dir)
	t.Cleanup(func() { run(t, "umount", "--lazy", dir) })
	run(t, "sh", "-ec", `cd "$0"; truncate -s 32G image; mkfs.ext4 -q -O ^has_journal image; mkdir disk; mount -o loop image disk`, dir)
	return filepath.Join(dir, "disk")
}

func (p *project) init(t *testing.T) {
	t.Helper()
	run(t, "sh", "-c", `umask 077; "$0"`, filepath.Join(p.dir, "deploy/compose/init.sh"))
}

func (p *project) secret(t *testing.T, name string) string {
	t.Helper()
	return strings.TrimSpace(read(t, p.Secrets[name].File))
}

// image is what the last stage of a Dockerfile says about running it.
type image struct {
	user       string
	entrypoint []string
	env        []string
}

func readDockerfile(t *testing.T, dir string) (built image) {
	t.Helper()
	stages := strings.Split(read(t, filepath.Join(dir, "Dockerfile")), "\nFROM ")
	for _, line := range regexp.MustCompile(`(?m)^(USER|ENV|ENTRYPOINT) (.*)$`).FindAllStringSubmatch(stages[len(stages)-1], -1) {
		switch line[1] {
		case "USER":
			built.user = line[2]
		case "ENV":
			built.env = append(built.env, strings.ReplaceAll(line[2], "$PATH", imagePath))
		default:
			require.NoError(t, json.Unmarshal([]byte(line[2]), &built.entrypoint))
		}
	}
	return built
}
