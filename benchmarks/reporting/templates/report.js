// The first click on a heading puts its best row on top. Failed rows and gaps stay at the bottom.
for (const heading of document.querySelectorAll(".board thead th")) {
  heading.querySelector("button").addEventListener("click", () => {
    const was = heading.getAttribute("aria-sort");
    const descending = was ? was === "ascending" : heading.dataset.better === "higher";
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

    const body = heading.closest("table").tBodies[0];
    const cell = (row) => row.cells[heading.cellIndex];
    const depth = (row) => 2 * row.classList.contains("broken") + (cell(row).dataset.value === "");
    const compare = (a, b) =>
      "value" in a.dataset ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent);
    const order = (a, b) => depth(a) - depth(b) || (descending ? -1 : 1) * compare(cell(a), cell(b));
    body.append(...[...body.rows].sort(order));
  });
}

for (const figure of document.querySelectorAll(".gallery figure")) {
  figure.addEventListener("click", () => figure.classList.toggle("large"));
}
