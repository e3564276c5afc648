package gateway

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/policy"
)

// The causes for which a request is not signed.
const (
	CodeUnsignable        = "unsignable_request"
	CodeIssuesCredentials = "issues_credentials"
)

const payloadHeader = "X-Amz-Content-Sha256"

var (
	// The signature itself is never checked, and a held request has none.
	sigV4 = regexp.MustCompile(`^AWS4-HMAC-SHA256 +Credential=([^/]+)/\d{8}/([a-z0-9-]{1,63})/([a-z0-9-]{1,63})/aws4_request` +
		`(?:, *SignedHeaders=[^ ,]+, *Signature=[0-9a-f]+)?$`)
	// With these the body streams through as it is, aws-chunked framing and trailers included.
	statedPayload = regexp.MustCompile(`^([0-9a-f]{64}|UNSIGNED-PAYLOAD|STREAMING-UNSIGNED-PAYLOAD-TRAILER)$`)
	presigned     = regexp.MustCompile(`(?i)(?:^|[&;])(X-Amz-Credential|X-Amz-Security-Token|AWSAccessKeyId)=`)
	sourceInQuery = regexp.MustCompile(`(?i)(^|[&;])X-Amz-(Copy|Rename)-Source=`)
	actionInQuery = regexp.MustCompile(`(?i)(^|[&;])Action=`)
)

// issuers hand out credentials in their everyday calls, so a secret signs for one only if it names it.
var issuers = strings.Fields("codeartifact cognito-identity ecr ecr-public eks-auth iam s3express secretsmanager signin sso sso-oauth")

// awsScope is what a client signed for. AWS refuses a scope that is not its endpoint's own.
type awsScope struct{ keyID, region, service string }

func scopeOf(header http.Header) (scope awsScope, ok bool) {
	found := sigV4.FindStringSubmatch(header.Get("Authorization"))
	if found == nil || len(header["Authorization"]) != 1 {
		return scope, false
	}
	return awsScope{found[1], found[2], found[3]}, true
}

func (s awsScope) isS3() bool {
	return slices.Contains([]string{"s3", "s3-object-lambda", "s3-outposts", "s3express"}, s.service)
}

// unsignable says why a request that holds an AWS secret's placeholder will not be signed, as far as its head shows.
func (s Secret) unsignable(places []string, request policy.Request, header http.Header) *policy.Decision {
	scope, ok := scopeOf(header)
	payload := strings.Join(header[payloadHeader], ",")
	_, errQuery := url.ParseQuery(request.Query)
	switch {
	case presigned.MatchString(unescape(request.Query)):
		return deny(CodeUnsignable, "the secret %s signs no presigned URL; make the call itself with the client, which signs in a header", s.Name)
	case strings.HasPrefix(header.Get("Authorization"), "AWS4-ECDSA-"):
		return deny(CodeUnsignable, "the secret %s does not sign with SigV4a; use a regional endpoint, and set AWS_AUTH_SCHEME_PREFERENCE=sigv4", s.Name)
	case !ok || scope.keyID != s.Placeholder || len(places) > 1:
		return deny(CodeMisplacedSecret, "the secret %s goes only in one Authorization header, as the access key of a SigV4 signature", s.Name)
	case len(s.AWS.Regions) > 0 && !slices.Contains(s.AWS.Regions, scope.region):
		return deny(CodeMisplacedSecret, "the secret %s signs for the regions %q, not %s", s.Name, s.AWS.Regions, scope.region)
	case len(s.AWS.Services) > 0 && !slices.Contains(s.AWS.Services, scope.service):
		return deny(CodeMisplacedSecret, "the secret %s signs for the services %q, not %s", s.Name, s.AWS.Services, scope.service)
	case len(s.AWS.Services) == 0 && slices.Contains(issuers, scope.service):
		return deny(CodeIssuesCredentials, "%s can hand the sandbox real credentials, so the secret %s signs for it only if its services name it", scope.service, s.Name)
	case scope.isS3() && asksStoreForKeys(request, header):
		return deny(CodeIssuesCredentials, "this is not a call on buckets or objects, and could hand the sandbox real credentials")
	case header["X-Amz-Copy-Source"] != nil || header["X-Amz-Rename-Source"] != nil || sourceInQuery.MatchString(unescape(request.Query)):
		return deny(CodeUnsignable, "the secret %s signs no copy within the store, since no rule sees its source; download the object and upload it", s.Name)
	case strings.HasPrefix(payload, "STREAMING-AWS4-"):
		return deny(CodeUnsignable, "the secret %s cannot sign each chunk or event of a body; turn off the client's payload signing or chunked encoding "+
			"(chunkedEncodingEnabled(false) in Java, UseChunkEncoding = false in .NET)", s.Name)
	case header[payloadHeader] != nil && !statedPayload.MatchString(payload):
		return deny(CodeUnsignable, "%s must be the body's SHA-256 in hex, UNSIGNED-PAYLOAD or STREAMING-UNSIGNED-PAYLOAD-TRAILER", payloadHeader)
	case errQuery != nil:
		return deny(CodeUnsignable, "the query cannot be signed as it stands; percent-encode each ; and %% in it")
	}
	return nil
}

// asksStoreForKeys covers S3's access grants, and the stores that serve STS and IAM at their S3 endpoint's root.
func asksStoreForKeys(request policy.Request, header http.Header) bool {
	path := unescape(request.Path)
	form := strings.Contains(strings.ToLower(strings.Join(header["Content-Type"], ",")), "form")
	return strings.Contains(path, "/accessgrantsinstance/dataaccess") || strings.Trim(path, "/") == "" && (form || actionInQuery.MatchString(unescape(request.Query)))
}

// onlyAsksIdentity reports whether a request to STS can be read as nothing but GetCallerIdentity.
func onlyAsksIdentity(request policy.Request, header http.Header, body []byte) bool {
	if len(body) > 1<<10 || request.Path != "/" || header["X-Amz-Target"] != nil {
		return false
	}
	for pair := range strings.SplitSeq(request.Query+"&"+string(body), "&") {
		if pair != "" && pair != "Action=GetCallerIdentity" && pair != "Version=2011-06-15" {
			return false
		}
	}
	return true
}

// otherAWSKey refuses the places besides a header in which AWS takes a key.
func (s Secret) otherAWSKey(request policy.Request, used []Secret) *policy.Decision {
	if presigned.MatchString(unescape(request.Query)) {
		return deny(CodeOtherCredentials, "%s takes only the placeholder of the secret %s, and the URL is presigned with another key", request.Host, s.Name)
	} else if request.Method == http.MethodPost && len(used) == 0 {
		return deny(CodeOtherCredentials, "a POST to %s must be signed with the secret %s, since a form can hold another key", request.Host, s.Name)
	}
	return nil
}
