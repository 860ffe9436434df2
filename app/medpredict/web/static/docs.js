// With `-d`, curl drops the line ends of a file that is given in place of the example.
function keepLineEnds({ fn }) {
  const curlLine = fn.requestSnippetGenerator_curl_bash;
  const withBinary = (request) => curlLine(request).replace("\n  -d ", "\n  --data-binary ");
  return { fn: { requestSnippetGenerator_curl_bash: withBinary } };
}

// Swagger UI would show JSON wherever it is offered, but not ask for it. With no preference, it
// shows the route's first media type, and puts that in the Accept header.
function showFirstMediaType({ React }) {
  const withoutPreference = (Response) => (props) =>
    React.createElement(Response, { ...props, contentType: null });
  return { wrapComponents: { response: withoutPreference } };
}

// With no validatorUrl, Swagger UI would send the document's address to an outside validator.
SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  displayRequestDuration: true,
  plugins: [keepLineEnds, showFirstMediaType],
  requestSnippetsEnabled: true,
  requestSnippets: { languages: ["curl_bash"] },
  validatorUrl: null,
});
