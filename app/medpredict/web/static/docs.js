// With `-d`, curl drops the line ends of a file that is given in place of the example.
function keepLineEnds({ fn }) {
  const curlLine = fn.requestSnippetGenerator_curl_bash;
  const withBinary = (request) => curlLine(request).replace("\n  -d ", "\n  --data-binary ");
  return { fn: { requestSnippetGenerator_curl_bash: withBinary } };
}

// With no validatorUrl, Swagger UI would send the document's address to an outside validator.
SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  displayRequestDuration: true,
  plugins: [keepLineEnds],
  requestSnippetsEnabled: true,
  requestSnippets: { languages: ["curl_bash"] },
  validatorUrl: null,
});
