// The service's report, inside the page. Unlike a frame, it flows with the page and prints whole.
import { el } from "./dom.js";

/** A shadow tree lets the report keep its own style. */
function paper(id, nodes, style) {
  const host = el("div", { id, class: "paper" });
  const root = host.attachShadow({ mode: "open" });
  root.append(...nodes);
  root.adoptedStyleSheets = [style];
  return host;
}

/** Its heading with the verdict, and the rest. */
export function embedReport(html) {
  const report = new DOMParser().parseFromString(html, "text/html");
  const style = new CSSStyleSheet();
  style.replaceSync(report.querySelector("style").textContent);
  const [title, subtitle, verdict, ...rest] = report.querySelector("main").children;
  const heading = el("h2", {}, title.textContent);
  return {
    verdict: paper("verdict", [heading, subtitle, verdict], style),
    rest: paper("report", rest, style),
  };
}
