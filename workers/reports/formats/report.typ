// The look of a PDF report. pdf.py gives the data.
#let report = json(bytes(sys.inputs.report))
#let (ink, quiet, accent, tint) = ("#1c2733", "#5b6775", "#1f4e79", "#f1f4f8").map(rgb)

#set document(title: report.title)
#set text(font: report.fonts, size: 9.5pt, fill: ink, number-width: "tabular", ligatures: false)
#set page(
  width: report.page.width * 1pt,
  height: report.page.height * 1pt,
  margin: (x: report.page.margin * 1pt, top: 44pt, bottom: 52pt),
  footer: context text(7.5pt, quiet, grid(
    columns: (1fr, auto),
    gutter: 12pt,
    (report.title, report.period).filter(part => part != "").join(" · "),
    [Page #counter(page).display() of #counter(page).final().first()],
  )),
)
#show heading: set text(11pt, weight: "bold")
#show heading: set block(above: 20pt, below: 8pt)

#block(width: 100%, below: 16pt, inset: (bottom: 10pt), stroke: (bottom: 1.5pt + accent), {
  block(below: 10pt, text(20pt, weight: "bold", report.title))
  text(10.5pt, quiet, report.period)
  h(1fr)
  text(8pt, quiet, report.made)
})

#let figures(part) = {
  let count = part.figures.len()
  block(above: 14pt, below: 14pt, grid(
    columns: (1fr,) * if count in (1, 2, 3, 5, 6, 9) { 3 } else { 4 },
    gutter: 8pt,
    ..part.figures.map(figure => grid.cell(fill: tint, inset: 11pt, breakable: false, stack(
      spacing: 7pt,
      text(8.5pt, quiet, figure.label),
      text(if figure.value.len() > 13 { 11pt } else { 16pt }, accent, weight: "bold", figure.value),
      ..if figure.note != "" { (text(7.5pt, quiet, figure.note),) },
    ))),
  ))
}

#let rows(part) = {
  let count = part.header.len()
  set text(part.size * 1pt)
  // A short table is kept on one page.
  block(above: 10pt, breakable: part.cells.len() > 8 * count or part.cells.any(cell => cell.len() > 200), table(
    columns: part.widths.map(width => width * 1fr),
    align: part.numeric.map(numeric => if numeric { right } else { left }),
    inset: part.gaps.map(gap => (left: (0.55 + gap) * 1em, rest: 0.55em)),
    stroke: none,
    fill: (x, y) => if y == 0 { accent } else if calc.even(y) { tint },
    table.header(..part.header.map(name => table.cell(text(white, weight: "bold", name)))),
    ..part.cells,
    ..if part.totals != () { (table.hline(stroke: 0.7pt + accent),) },
    ..part.totals.map(total => table.cell(fill: none, strong(total))),
  ))
  if part.cells == () { text(9.5pt, quiet, report.no_rows) }
}

#for part in report.parts {
  if part.at("title", default: "") != "" { heading(part.title) }
  if part.kind == "figures" { figures(part) }
  if part.kind == "table" { rows(part) }
  if part.kind == "text" { block(part.text) }
  if part.kind == "chart" { block(image(bytes(part.svg), format: "svg", width: 100%, alt: part.title)) }
}
#if report.parts == () { text(quiet, report.no_rows) }
