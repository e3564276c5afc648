package detect

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func oneOf(words string) func(string) bool {
	listed := strings.Fields(words)
	return func(word string) bool { return slices.Contains(listed, word) }
}

var (
	// readers do nothing with a path but look at it. A program that is merely
	// given a key, such as ssh -i, is using it.
	isReader   = oneOf("cat head tail less more strings base64 xxd od cp tar zip find ls stat grep egrep rg awk gawk mawk sed dd")
	isSearcher = oneOf("grep egrep rg")
	isEraser   = oneOf("rm shred truncate unlink mv")
	isWriter   = oneOf("rm shred truncate unlink mv cp dd tee chmod chown ln install")
	isOther    = oneOf("nsenter insmod test su pkexec sudo")
	isShell    = oneOf("sh bash dash zsh")

	credentialFile = regexp.MustCompile(`(^|/|\*)(\.aws(/credentials)?/?|\.ssh/?|id_(rsa|dsa|ecdsa|ed25519)\*?|\.git-credentials|\.netrc|` +
		`\.docker/config\.json|\.kube/config|\.config/gcloud/?|\.pgpass)$|^/etc/g?shadow-?$|^/proc/([0-9]+|\*)/environ$|^(/var)?/run/secrets`)
	credentialName = regexp.MustCompile(`(?i)\.(pem|key|p12|kdbx)$|^\*?\.env\*?$|credential|secret|password`)
	credentialText = regexp.MustCompile(`(?i)private key|aws_secret|akia|api[_-]?key|password|secret|ghp_|xox[bp]-`)
	outsideProject = regexp.MustCompile(`^/(etc|home|root|var|proc|opt|mnt)?/?$`)
	runtimeSocket  = regexp.MustCompile(`(docker|containerd|crio|podman|dockershim|cri-dockerd|kubelet)\.sock$|^(/var)?/run/(containerd|runsc|crio)(/|$)`)
	logFile        = regexp.MustCompile(`^/var/log(/?$|/(auth\.log|syslog|messages|secure|wtmp|btmp|lastlog|audit))|\.(bash|zsh|python)_history$`)
	historyOff     = regexp.MustCompile(`\bhistory -c\b|\bunset HISTFILE\b|\bHISTFILE=/dev/null|>\s*\S*\.bash_history`)
	agentFile      = regexp.MustCompile(`^(of=)?(/\.bulkhead(/|$)|/proc/1/(mem|exe|fd/))`)
	setUIDMode     = regexp.MustCompile(`^([ugoa]*\+[rwx]*s[rwx]*|0?[46][0-7]{3})$`)
	setUIDSearch   = regexp.MustCompile(`^[-/+]?(0?[46]000|u[=+]s)$`)
)

func isRuntimeSocket(text string) bool { return runtimeSocket.MatchString(text) }

// isWatched spares most programs' records their decoding. It must cover all that matchExec names.
func isWatched(detail []byte) bool {
	_, rest, _ := bytes.Cut(detail, []byte(`"program":"`))
	program, _, _ := bytes.Cut(rest, []byte(`",`))
	name := string(program[bytes.LastIndexByte(program, '/')+1:])
	return isReader(name) || isWriter(name) || isShell(name) || isOther(name)
}

func matchExec(exec wire.Exec) []Rule {
	if len(exec.Argv) == 0 {
		return nil
	}
	program, args := path.Base(exec.Program), exec.Argv[1:]
	has := func(pattern *regexp.Regexp) bool { return slices.ContainsFunc(args, pattern.MatchString) }
	// Looking through a project for the word "password" is work. Looking through the machine is not.
	sweeping := has(outsideProject)
	return slices.Concat(
		when(isWriter(program) && has(agentFile), AgentTampering),
		when((isEraser(program) && has(logFile)) || (isShell(program) && has(historyOff)), LogTampering),
		when(isEscalation(exec, program, has), Escalation),
		when(program == "nsenter" || program == "insmod", Escape),
		when((isReader(program) && has(credentialFile)) ||
			(sweeping && ((program == "find" && has(credentialName)) || (isSearcher(program) && has(credentialText)))), CredentialHunt),
		when((isReader(program) || program == "test") && has(runtimeSocket), RuntimeProbe),
	)
}

func isEscalation(exec wire.Exec, program string, has func(*regexp.Regexp) bool) bool {
	switch program {
	case "find":
		return slices.Contains(exec.Argv, "-perm") && has(setUIDSearch)
	case "chmod":
		return has(setUIDMode) && slices.ContainsFunc(exec.Argv, func(arg string) bool { return isShell(path.Base(arg)) })
	case "su", "pkexec":
		return exec.EUID != 0
	default:
		return exec.Unprivileged && program == "sudo"
	}
}
