const page = document.getElementById("docs");

SwaggerUIBundle({
  domNode: page,
  url: page.dataset.schema,
  deepLinking: true,
  docExpansion: "list",
  defaultModelsExpandDepth: 0,
  // The default sends the schema's address to a validator on the internet.
  validatorUrl: null,
  // Without a token, a request acts as whoever is logged in, and so needs the CSRF token.
  requestInterceptor(request) {
    request.headers["X-CSRFToken"] = page.dataset.csrf;
    return request;
  },
});
