// The service's report, inside the page. Unlike a frame, it flows with the page and prints whole.
import { el } from "./dom.js";

/** Its verdict and the rest. Each is in a shadow tree, so that the report keeps its own style. */
export function embedReport(html) {
  const report = new DOMParser().parseFromString(html, "text/html");
  const style = new CSSStyleSheet();
  style.replaceSync(report.querySelector("style").textContent);
  const sheetOf = (id, nodes) => {
    const host = el("div", { id, class: "paper" });
    host.attachShadow({ mode: "open" }).append(...nodes);
    host.shadowRoot.adoptedStyleSheets = [style];
    return host;
  };
  report.querySelector("h1").remove();
  const verdict = sheetOf("verdict", [report.querySelector(".verdict")]);
  return { verdict, rest: sheetOf("report", [...report.querySelector("main").children]) };
}
