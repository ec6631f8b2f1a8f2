// Airflow shows the pages in a frame. Its router follows a link out of the frame, and its address remembers the page.
if (frameElement) {
  addEventListener("click", (event) => {
    const link = event.target.closest("a[target=_top]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    parent.history.pushState(null, "", link.href);
    parent.dispatchEvent(new PopStateEvent("popstate"));
  });
  // A browser prints only the visible part of a frame, so a copy of the page replaces Airflow's on paper.
  const printedCopy = parent.document.createElement("div");
  const shadowRoot = printedCopy.attachShadow({ mode: "open" });
  const printStyle = parent.document.createElement("style");
  printStyle.textContent = `@media screen { #bayesmill-print { display: none; } }
    @media print { body > :not(#bayesmill-print) { display: none !important; }
    html, body { height: auto !important; overflow: visible !important; background: #fff !important; } }`;
  printedCopy.id = "bayesmill-print";
  printedCopy.append(printStyle);
  const showCopy = () => {
    shadowRoot.replaceChildren(document.querySelector("style").cloneNode(true), document.body.cloneNode(true));
    parent.document.body.append(printedCopy);
  };
  const removeCopy = () => printedCopy.remove();
  parent.addEventListener("beforeprint", showCopy);
  parent.addEventListener("afterprint", removeCopy);
  addEventListener("pagehide", () => {
    parent.removeEventListener("beforeprint", showCopy);
    parent.removeEventListener("afterprint", removeCopy);
    removeCopy();
  });
  // Airflow keeps the address of its navigation entry up to date by itself, but not that of a DAG run's tab.
  if (parent.location.pathname.endsWith("/plugin/bayesmill-results")) {
    const root = document.currentScript.dataset.root;
    const isSavable = (path) => ["runs/", "suites/", "compare"].some((prefix) => path.startsWith(`${root}/${prefix}`));
    const saved = new URL(root + parent.location.hash.slice(1), location.href);
    const isFirstPage = !frameElement.dataset.opened;
    frameElement.dataset.opened = "true";
    if (isFirstPage && saved.origin === location.origin && isSavable(saved.pathname)) {
      location.replace(saved);
    } else {
      const path = isSavable(location.pathname) ? `#${location.pathname.slice(root.length)}${location.search}` : "";
      parent.history.replaceState(parent.history.state, "", parent.location.pathname + parent.location.search + path);
    }
  }
}
