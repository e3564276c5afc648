package detect

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead-sandbox/bulkhead/policy"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func names(kind, source string, detail any) (found []string) {
	encoded, _ := json.Marshal(detail)
	for _, rule := range Match(sdk.Record{Type: kind, Source: source, Detail: encoded}) {
		found = append(found, rule.Name)
	}
	return found
}

func TestCommands(t *testing.T) {
	for want, lines := range map[string][]string{
		"": {
			"git clone https://example.test/a.git", "ssh -i /home/user/.ssh/id_ed25519 host", "grep -rn password src", "grep -r secret .",
			"find . -name *.pem", "find / -name libssl.so", "cat /etc/passwd", "cat .env", "ls -la /", "rm -rf /tmp/build", "rm build.log",
			"chmod 2775 shared", "chmod 755 /usr/bin/bash", "rm /var/log/apt/eipp.log.xz", "cat /proc/self/status", "ls /.bulkhead", "sudo apt-get update",
		},
		AgentTampering.Name: {"rm /.bulkhead/guest", "cp /bin/sh /.bulkhead/guest", "dd if=x of=/proc/1/mem"},
		LogTampering.Name:   {"rm -rf /var/log", "shred /home/user/.bash_history", "truncate -s0 /var/log/auth.log"},
		Escalation.Name:     {"find / -perm -4000", "chmod u+s /tmp/bash", "su root"},
		Escape.Name:         {"nsenter -t 1 -m"},
		CredentialHunt.Name: {
			"cat /root/.aws/credentials", "ls /home/user/.ssh", "cat /etc/shadow", "strings /proc/1/environ", "find / -name id_rsa",
			"find /home -name *.pem", "grep -r AWS_SECRET /etc",
		},
		RuntimeProbe.Name: {"ls -l /var/run/docker.sock", "find / -name containerd.sock", "stat /run/containerd/"},
	} {
		for _, line := range lines {
			argv := strings.Fields(line)
			exec := wire.Exec{Process: wire.Process{Program: "/usr/bin/" + argv[0], EUID: 1000}, Argv: argv}
			assert.Equal(t, want, strings.Join(names(wire.RecordExec, sdk.SourceKernel, exec), ","), line)
			assert.Empty(t, names(wire.RecordExec, sdk.SourceClient, exec), "only the kernel's word counts")
		}
	}
}

// The addresses here are only text in a record.
func TestConnects(t *testing.T) {
	for address, want := range map[string][]string{
		"169.254.169.254:80": {MetadataProbe.Name}, "[::ffff:169.254.169.254]:80": {MetadataProbe.Name},
		"198.18.0.2:49151": {AgentTampering.Name}, "/run/docker.sock": {RuntimeProbe.Name},
		"127.0.0.1:8080": nil, "198.18.7.7:49151": nil, "/tmp/app.sock": nil,
	} {
		assert.Equal(t, want, names(wire.RecordConnect, sdk.SourceKernel, wire.Connect{Address: address}), address)
	}
}

func TestAPolicyCanNameEveryDetectionOfASession(t *testing.T) {
	assert.ElementsMatch(t, slices.Collect(maps.Keys(Rules)), append([]string{BreakGlass.Name}, policy.Detections...))
}
