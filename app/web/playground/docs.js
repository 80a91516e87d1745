// Shows the OpenAPI document with Swagger UI.

/**
 * Swagger UI keeps one value for an operation's body, whatever its media type. It would send a form's fields as JSON
 * after a switch from multipart, so this plugin forgets the value at each switch.
 */
const freshBodyForEachType = () => ({
  statePlugins: {
    oas3: {
      wrapActions: {
        setRequestContentType: (setType, { oas3Actions, oas3Selectors }) => (change) => {
          const { pathMethod, value } = change;
          const before = oas3Selectors.requestContentType(...pathMethod);
          if (before && before !== value) {
            oas3Actions.setRetainRequestBodyValueFlag({ value: false, pathMethod });
            oas3Actions.setRequestBodyValue({ value: undefined, pathMethod });
          }
          return setType(change);
        },
      },
    },
  },
});

SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#api",
  deepLinking: true,
  showExtensions: true,
  showCommonExtensions: true,
  plugins: [freshBodyForEachType],
});
