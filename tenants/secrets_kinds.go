package tenants

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-sandbox/bulkhead/internal/mint"
	"github.com/bulkhead-sandbox/bulkhead/internal/problem"
	"github.com/bulkhead-sandbox/bulkhead/sdk"
)

var (
	accessKeyID    = regexp.MustCompile(`^[\w.@+-]+$`)
	awsName        = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)
	oauthScope     = regexp.MustCompile(`^[!#-\[\]-~]{1,256}$`)
	githubName     = regexp.MustCompile(`^[\w.-]{1,100}$`)
	permissionName = regexp.MustCompile(`^[a-z_]{1,64}$`)
)

// normaliseKind checks what only the kinds aws, oauth and github-app have.
func normaliseKind(request sdk.SecretRequest) (sdk.SecretRequest, error) {
	for _, part := range []struct {
		kind, field string
		given       bool
	}{{sdk.SecretAWS, "aws", request.AWS != nil}, {sdk.SecretOAuth, "oauth", request.OAuth != nil}, {sdk.SecretGitHubApp, "github_app", request.GitHubApp != nil}} {
		if part.given && request.Kind != part.kind {
			return request, problem.Invalid(part.field, "is only for the kind %s, and this secret's is %s", part.kind, request.Kind)
		}
	}
	if request.SessionToken = strings.TrimSpace(request.SessionToken); request.SessionToken != "" && request.Kind != sdk.SecretAWS {
		return request, problem.Invalid("session_token", "is only for the kind aws")
	}
	switch request.Kind {
	case sdk.SecretAWS:
		return request, checkAWS(request, *cmp.Or(request.AWS, &sdk.AWSSettings{}))
	case sdk.SecretOAuth:
		return request, checkOAuth(request, *cmp.Or(request.OAuth, &sdk.OAuthSettings{}))
	case sdk.SecretGitHubApp:
		app := *cmp.Or(request.GitHubApp, &sdk.GitHubAppSettings{})
		app.APIURL, request.GitHubApp = strings.TrimRight(cmp.Or(app.APIURL, "https://api.github.com"), "/"), &app
		return request, checkGitHubApp(request.Value, app)
	}
	return request, nil
}

func checkAWS(request sdk.SecretRequest, aws sdk.AWSSettings) error {
	switch {
	case !accessKeyID.MatchString(aws.AccessKeyID):
		return problem.Invalid("aws.access_key_id", "is required, and has only letters, digits and _ . @ + -")
	case request.Value == "":
		return problem.Invalid("value", "is required: it is the secret access key")
	case request.Header != "":
		return problem.Invalid("header", "an AWS signature always goes in Authorization")
	}
	return cmp.Or(CheckLine("session_token", request.SessionToken),
		checkEach("aws.regions", aws.Regions, awsName, "a region, such as eu-west-1"), checkEach("aws.services", aws.Services, awsName, "a service's signing name, such as s3"))
}

func checkOAuth(request sdk.SecretRequest, client sdk.OAuthSettings) error {
	switch {
	case client.ClientID == "":
		return problem.Invalid("oauth.client_id", "is required")
	case request.Value == "":
		return problem.Invalid("value", "is required: it is the client secret")
	}
	return cmp.Or(CheckLine("oauth.client_id", client.ClientID), CheckLine("audience", request.Audience),
		checkEach("oauth.scopes", client.Scopes, oauthScope, "one scope, which has no spaces or quotes"))
}

func checkGitHubApp(key string, app sdk.GitHubAppSettings) error {
	switch {
	case !githubName.MatchString(app.AppID):
		return problem.Invalid("github_app.app_id", "is required: the App's ID or its client ID")
	case app.InstallationID <= 0:
		return problem.Invalid("github_app.installation_id", "is required: the number that ends the installation's URL")
	case len(app.Repositories) == 0:
		return problem.Invalid("github_app.repositories", "is required, or a token would reach all that the installation does")
	case len(app.Permissions) == 0:
		return problem.Invalid("github_app.permissions", "is required, or a token would have all that the App does")
	case strings.Contains(app.APIURL, "?"):
		return problem.Invalid("github_app.api_url", "takes no query")
	}
	for _, name := range slices.Sorted(maps.Keys(app.Permissions)) {
		if level := app.Permissions[name]; !permissionName.MatchString(name) || !slices.Contains(mint.GitHubLevels, level) {
			return problem.Invalid("github_app.permissions", "%.64q at %.20q must be a name such as pull_requests, at read, write or admin", name, level)
		}
	}
	if _, err := mint.ParseAppKey(key); err != nil {
		return problem.Invalid("value", "%v", err)
	}
	return checkEach("github_app.repositories", app.Repositories, githubName, "a repository's name, without its owner")
}

func checkEach(field string, values []string, pattern *regexp.Regexp, what string) error {
	for _, value := range values {
		if !pattern.MatchString(value) {
			return problem.Invalid(field, "%.100q is not %s", value, what)
		}
	}
	return nil
}

// checkMintURL refuses now what the guard can already tell that it would refuse at a mint.
func (s *Service) checkMintURL(tenantID string, settings sdk.SecretSettings) error {
	var field, address string
	switch {
	case settings.OAuth != nil:
		field, address = "oauth.token_url", settings.OAuth.TokenURL
	case settings.GitHubApp != nil:
		field, address = "github_app.api_url", settings.GitHubApp.APIURL
	default:
		return nil
	}
	target, err := url.Parse(address)
	if err != nil || target.Hostname() == "" || target.User != nil || strings.Contains(address, "#") {
		return problem.Invalid(field, "must be an https URL, with no user or fragment")
	} else if err := s.minted.transports.Guard.For(tenantID).CheckURL(target); err != nil {
		return problem.Invalid(field, "%v", err)
	}
	return nil
}
