package testbed

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver for the cluster's administrator
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/bulkhead-sandbox/bulkhead/internal/blobs"
)

// Postgres listens only on a socket in its directory.
type Postgres struct {
	Process
	// Admin is a superuser's connection.
	Admin     *sql.DB
	databases atomic.Int64
}

// StartPostgres takes settings such as fsync=off. Remove it even if it fails.
func StartPostgres(settings ...string) (p *Postgres, err error) {
	p = &Postgres{}
	// Debian keeps the server's programs off the PATH.
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if onPath, err := exec.LookPath("initdb"); len(found) == 0 && err != nil {
		return p, errors.New("this needs Postgres; `make test` installs it")
	} else if len(found) == 0 {
		found = []string{onPath}
	}
	if p.Dir, err = os.MkdirTemp("/var/tmp", "bulkhead-postgres-"); err != nil {
		return p, err
	}
	if os.Geteuid() == 0 { // Postgres refuses to run as root
		const nobody = 65534
		p.User, err = &syscall.Credential{Uid: nobody, Gid: nobody}, os.Chown(p.Dir, nobody, nobody)
	}
	initdb := exec.CommandContext(context.Background(), found[len(found)-1], "-D", "data", "-U", "admin", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
	initdb.Dir, initdb.SysProcAttr = p.Dir, &syscall.SysProcAttr{Credential: p.User}
	if output, failed := initdb.CombinedOutput(); cmp.Or(err, failed) != nil {
		return p, fmt.Errorf("initdb: %w\n%s", cmp.Or(err, failed), output)
	}
	p.Argv = []string{filepath.Join(filepath.Dir(initdb.Path), "postgres"), "-D", "data", "-k", p.Dir, "-c", "listen_addresses="}
	for _, setting := range settings {
		p.Argv = append(p.Argv, "-c", setting)
	}
	if p.Admin, err = sql.Open("pgx", p.URL("admin", "postgres")); err != nil {
		return p, err
	}
	p.Ready = func() error { return p.Admin.PingContext(context.Background()) }
	if err = p.Start(); err == nil {
		_, err = p.Admin.ExecContext(context.Background(), "CREATE ROLE bulkhead LOGIN")
	}
	return p, err
}

// URL is for one role in one database.
func (p *Postgres) URL(role, database string) string {
	return fmt.Sprintf("postgres://%s@/%s?host=%s", role, database, p.Dir)
}

// NewDatabase returns the URL of one, for an ordinary role that owns it.
func (p *Postgres) NewDatabase(ctx context.Context) (string, error) {
	name := fmt.Sprintf("test%d", p.databases.Add(1))
	_, err := p.Admin.ExecContext(ctx, "CREATE DATABASE "+name+" OWNER bulkhead")
	return p.URL("bulkhead", name), err
}

// Remove stops it and deletes its files.
func (p *Postgres) Remove() {
	if p != nil && p.Dir != "" {
		p.Stop(syscall.SIGQUIT)
		_ = os.RemoveAll(p.Dir)
	}
}

// Redis saves nothing.
type Redis struct {
	Process
	URL, Password string
}

// StartRedis listens on host, and works in dir.
func StartRedis(dir, host string) (*Redis, error) {
	port, r := FreePorts(1)[0], &Redis{Password: "redis-password"}
	r.URL, r.Process = "redis://:"+r.Password+"@"+net.JoinHostPort(host, port), Process{
		Dir: dir, Argv: []string{"redis-server", "--bind", host, "--port", port, "--save", "", "--requirepass", r.Password},
		Ready: func() error { return dial(net.JoinHostPort(host, port)) },
	}
	return r, cmp.Or(os.MkdirAll(dir, 0o755), r.Start())
}

func dial(address string) error {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	if err != nil {
		return err
	}
	return conn.Close()
}

// S3 is SeaweedFS with one bucket.
type S3 struct {
	Process
	Config blobs.S3Config
}

// StartS3 listens on host, and works in dir.
func StartS3(dir, host string) (*S3, error) {
	const bucket = "evidence"
	s := &S3{Process: Process{Dir: dir, Argv: []string{
		Built("tools/weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-master.peers=none",
		"-volume.max=20", "-volume.preStopSeconds=0", "-s3", "-s3.ip.bind=" + host, "-s3.port.iceberg=0",
		"-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock",
	}}}
	ports := FreePorts(8)
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		s.Argv = append(s.Argv, "-"+part+".port="+ports[2*i], "-"+part+".port.grpc="+ports[2*i+1])
	}
	address := net.JoinHostPort(host, ports[0])
	s.Config = blobs.S3Config{URL: "http://" + address + "/" + bucket + "/some/prefix", Region: "us-east-1", AccessKeyID: "bulkhead", SecretAccessKey: "s3-secret-key"}
	s.Env = []string{"TMPDIR=" + dir, "AWS_ACCESS_KEY_ID=" + s.Config.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + s.Config.SecretAccessKey}
	client, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(s.Config.AccessKeyID, s.Config.SecretAccessKey, ""), Region: s.Config.Region, MaxRetries: 1})
	s.Ready = func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		_ = client.MakeBucket(ctx, bucket, minio.MakeBucketOptions{})
		// It answers before it has a volume to write to.
		_, err := client.PutObject(ctx, bucket, "ready", strings.NewReader("yes"), 3, minio.PutObjectOptions{})
		return err
	}
	return s, cmp.Or(err, os.MkdirAll(dir, 0o755), s.Start())
}
