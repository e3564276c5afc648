package gateway

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"regexp"
	"strings"
)

var awsClient = regexp.MustCompile(`^(aws-|Boto|MinIO )`)

// forAWS words a problem as the service would, since its clients show no other.
func (p problem) forAWS(text string, asked, header http.Header) []byte {
	fault := fmt.Sprintf("<Error><Code>%s</Code><Message>%s</Message></Error>", p.Code, html.EscapeString(text))
	header.Set("Content-Type", "application/xml")
	switch scope, signed := scopeOf(asked); {
	case !signed || scope.isS3():
		return []byte(fault)
	case scope.service == "ec2":
		return []byte("<Response><Errors>" + fault + "</Errors><RequestID>" + p.ID + "</RequestID></Response>")
	case scope.service == "route53" || scope.service == "cloudfront" || strings.HasPrefix(asked.Get("Content-Type"), "application/x-www-form-urlencoded"):
		return []byte("<ErrorResponse>" + fault + "</ErrorResponse>")
	}
	header.Set("Content-Type", "application/json")
	header.Set("X-Amzn-Errortype", p.Code)
	body, _ := json.Marshal(map[string]string{"__type": p.Code, "message": text}) // it holds only text
	return body
}
