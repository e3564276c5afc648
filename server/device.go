package server

import (
	"errors"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/bulkhead-sandbox/bulkhead/sdk"
	"github.com/bulkhead-sandbox/bulkhead/server/door"
	"github.com/bulkhead-sandbox/bulkhead/tenants"
)

// writeOAuth answers in the format of RFC 8628, which stock clients expect.
func (s *Server) writeOAuth(w http.ResponseWriter, r *http.Request, document map[string]any, err error) {
	status := http.StatusOK
	if waiting, ok := errors.AsType[tenants.DeviceError](err); ok {
		status, document = http.StatusBadRequest, map[string]any{"error": waiting}
	} else if err != nil {
		p := s.door.Explain(r.Context(), err)
		maps.Copy(w.Header(), door.ProblemHeaders(p))
		status, document = p.Status, map[string]any{"error": p.Code, "error_description": p.Detail}
	}
	door.WriteJSON(w, status, document)
}

func (s *Server) beginDeviceLogin(w http.ResponseWriter, r *http.Request) {
	boundForm(w, r)
	if err := door.CheckStranger(r.Context()); err != nil {
		s.writeOAuth(w, r, nil, err)
		return
	}
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	deviceCode, userCode, err := s.Tenants.BeginDeviceLogin(r.Context(), address)
	query := url.Values{}
	if tenant := r.PostFormValue("tenant"); tenant != "" {
		query.Set("tenant", tenant)
	}
	page := s.Tenants.URL + "/auth/device?"
	plain := page + query.Encode()
	query.Set("user_code", userCode)
	s.writeOAuth(w, r, map[string]any{
		"device_code": deviceCode, "user_code": userCode, "verification_uri": strings.TrimSuffix(plain, "?"),
		"verification_uri_complete": page + query.Encode(), "expires_in": sdk.Seconds(tenants.FlowLifetime), "interval": 1,
	}, err)
}

func (s *Server) pollDeviceLogin(w http.ResponseWriter, r *http.Request) {
	boundForm(w, r)
	if door.CheckStranger(r.Context()) != nil {
		s.writeOAuth(w, r, nil, tenants.DeviceError("slow_down"))
		return
	}
	var document map[string]any
	granted, err := s.Tenants.PollDeviceLogin(r.Context(), r.PostFormValue("device_code"))
	if err == nil {
		document = map[string]any{"access_token": granted.Token, "token_type": "Bearer", "expires_in": int64(time.Until(granted.ExpiresAt).Seconds())}
	}
	s.writeOAuth(w, r, document, err)
}

func (s *Server) askAboutDevice(w http.ResponseWriter, r *http.Request, caller *tenants.Caller) error {
	code := r.URL.Query().Get("user_code")
	if code == "" {
		return view{
			Title: "Sign a device in", Text: "Type the code that bulkhead login shows.", AskCode: true, Tenant: r.URL.Query().Get("tenant"),
		}.render(w, http.StatusOK)
	}
	address, err := s.Tenants.DeviceAddress(r.Context(), code)
	if err != nil {
		return err
	}
	return view{
		Title:  "Sign a device in?",
		Text:   "Approve only if you started this login yourself and your terminal shows the same code. The device will be able to do all that you can.",
		Facts:  []fact{{"Code", code}, {"Started from", address}, {"As", caller.Name}, {"Issuer", caller.Issuer}},
		Action: "/auth/device", UserCode: code, Buttons: []button{{"Approve", "approve"}, {"Deny", "deny"}},
	}.render(w, http.StatusOK)
}

func (s *Server) decideDevice(w http.ResponseWriter, r *http.Request, caller *tenants.Caller) error {
	approve := r.PostFormValue("decision") == "approve"
	if err := s.Tenants.DecideDeviceLogin(r.Context(), caller, r.PostFormValue("user_code"), approve); err != nil {
		return err
	}
	if !approve {
		return view{Title: "Denied", Text: "The device was not signed in."}.render(w, http.StatusOK)
	}
	return view{Title: "Approved", Text: "You can go back to your terminal."}.render(w, http.StatusOK)
}
