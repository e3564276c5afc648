package blobs

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// partSize is the memory that one upload takes. With S3's 10,000 parts, it fits a session's largest disk.
const partSize = 8 << 20

// S3Config says where a bucket is.
type S3Config struct {
	// URL is the endpoint, the bucket and any prefix.
	URL             string `yaml:"url"`
	Region          string `yaml:"region"`
	AccessKeyID     string `yaml:"access_key_id"`
	SecretAccessKey string `yaml:"secret_access_key"`
}

// S3 is a Store in a bucket.
type S3 struct {
	client         *minio.Client
	bucket, prefix string
}

// NewS3 does not connect yet. Nil roots are the system's.
func NewS3(config S3Config, roots *x509.CertPool) (*S3, error) {
	where, err := url.Parse(config.URL)
	if err != nil || (where.Scheme != "http" && where.Scheme != "https") || where.User != nil || strings.Trim(where.Path, "/") == "" {
		return nil, errors.New("s3.url must be an endpoint and a bucket, such as https://s3.eu-west-1.amazonaws.com/bucket")
	} else if (config.AccessKeyID == "") != (config.SecretAccessKey == "") {
		return nil, errors.New("s3.access_key_id and s3.secret_access_key go together")
	}
	secure := where.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	} else if secure && roots != nil {
		transport.TLSClientConfig.RootCAs = roots
	}
	keys := credentials.NewStaticV4(config.AccessKeyID, config.SecretAccessKey, "")
	if config.AccessKeyID == "" {
		keys = credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.IAM{}})
	}
	s := &S3{}
	s.bucket, s.prefix, _ = strings.Cut(strings.Trim(where.Path, "/"), "/")
	s.client, err = minio.New(where.Host, &minio.Options{Creds: keys, Secure: secure, Region: config.Region, Transport: transport, MaxRetries: 3})
	return s, err
}

func (s *S3) key(group, id string) string { return path.Join(s.prefix, group, id) }

// Check fails unless the bucket answers.
func (s *S3) Check(ctx context.Context) error {
	exists, err := s.client.BucketExists(ctx, s.bucket)
	if err == nil && !exists {
		err = fmt.Errorf("there is no bucket %q; create it", s.bucket)
	}
	return err
}

// unbroken keeps a source's failure from the library, which takes io.ErrUnexpectedEOF for a clean end.
type unbroken struct{ io.Reader }

func (u unbroken) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped one is a break
		err = fmt.Errorf("read the content: %w", err)
	}
	return n, err
}

// Put implements Store.
func (s *S3) Put(ctx context.Context, group, id string, content io.Reader) error {
	// Most blobs are small, and go in one call.
	first, err := io.ReadAll(io.LimitReader(content, 1<<20))
	if err != nil {
		return err
	}
	var whole io.Reader = bytes.NewReader(first)
	size := int64(len(first))
	if size == 1<<20 {
		whole, size = io.MultiReader(whole, unbroken{content}), -1
	}
	_, err = s.client.PutObject(ctx, s.bucket, s.key(group, id), whole, size, minio.PutObjectOptions{PartSize: partSize, SendContentMd5: true})
	return err
}

// Open implements Store.
func (s *S3) Open(ctx context.Context, group, id string) (*Blob, error) {
	content, info, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.bucket, s.key(group, id), minio.GetObjectOptions{})
	if minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return nil, fmt.Errorf("%s: %w", s.key(group, id), fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	return &Blob{content, info.Size}, nil
}

// Remove implements Store.
func (s *S3) Remove(ctx context.Context, group, id string) error {
	return s.client.RemoveObject(ctx, s.bucket, s.key(group, id), minio.RemoveObjectOptions{})
}

// RemoveGroup implements Store.
func (s *S3) RemoveGroup(ctx context.Context, group string) error {
	for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: s.key(group, "") + "/", Recursive: true}) {
		if object.Err != nil {
			return object.Err
		} else if err := s.client.RemoveObject(ctx, s.bucket, object.Key, minio.RemoveObjectOptions{}); err != nil {
			return err
		}
	}
	return ctx.Err()
}
