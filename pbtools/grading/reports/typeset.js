// Defines typeset() on MathJax's components. formulas.py evaluates this file in QuickJS.
const { mathjax: { mathjax }, adaptors, handlers, input, output } = MathJax._;
const adaptor = adaptors.liteAdaptor.liteAdaptor();
handlers.html_ts.RegisterHTMLHandler(adaptor);
const font = new output.svg.fonts.tex_ts.TeXFont();
const svgOutput = new output.svg_ts.SVG({ font, fontCache: "global" });

// The packages of JupyterLab's typesetter, except those that hide errors or need a browser.
const packages = input.tex.AllPackages.AllPackages.filter(
  (name) => !["noerrors", "action", "bussproofs"].includes(name),
);

function createDocument() {
  const parser = new input.tex_ts.TeX({ packages, formatError: (_, error) => { throw error; } });
  return mathjax.document("", { InputJax: parser, OutputJax: svgOutput });
}

const sharedDocument = createDocument();

// A request with macros has its own parser, so that they never reach another student's formula.
function typeset(request) {
  const { source, display, definitions, isIsolated } = JSON.parse(request);
  const document = isIsolated ? createDocument() : sharedDocument;
  for (const definition of definitions) {
    try {
      document.convert(definition, { display: true });
    } catch {
      // The error is shown where the definition stands.
    }
  }
  svgOutput.clearFontCache();
  try {
    const svg = adaptor.innerHTML(document.convert(source, { display }));
    return JSON.stringify({ svg, glyphs: adaptor.innerHTML(svgOutput.fontCache.getCache()) });
  } catch (error) {
    return JSON.stringify({ error: String(error.message) });
  }
}
